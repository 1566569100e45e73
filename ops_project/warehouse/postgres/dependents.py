"""Saves the views that `drop ... cascade` would take, and puts them back."""

import re
import threading
import time
from collections.abc import Collection, Sequence
from graphlib import CycleError, TopologicalSorter

import psycopg2
from psycopg2 import errors

from ops_project.errors import BusyError, OpsError
from ops_project.planning.digest import digest
from ops_project.planning.facts import Subject
from ops_project.warehouse import cache
from ops_project.warehouse.base import SavedView
from ops_project.warehouse.observing import first_line, quoted
from ops_project.warehouse.postgres.server import BLOCKED, Server
from ops_project.warehouse.postgres.view_ddl import VIEW_DDL
from ops_project.warehouse.setting import Setting

_DEPENDENTS = """
with recursive wanted as (
    select kind, name, (select oid from pg_namespace where nspname = schema) as space
    from unnest(%(kinds)s::text[], %(schemas)s::name[], %(names)s::name[]) w(kind, schema, name)
), doomed(class, object, is_root) as (
    select 'pg_class'::regclass, (select oid from pg_class
        where relname = name and relnamespace = space), true from wanted where kind = 'relation'
    union
    select 'pg_proc'::regclass, unnest(array(select oid from pg_proc
        where proname = name and pronamespace = space)), true from wanted where kind = 'function'
    union
    select 'pg_class'::regclass, unnest(array(
        select (select ev_class from pg_rewrite
            where oid = objid and rulename = '_RETURN' and ev_class <> object)
        from pg_depend
        where refclassid = class and refobjid = object and classid = 'pg_rewrite'::regclass
    )), false from doomed
)
select object from doomed where not is_root and object is not null
"""
# dbt shortens a long name to make room for its suffix.
_SHORTENED = """
select relname from pg_class c join pg_namespace n on n.oid = relnamespace
where nspname = %(schema)s and starts_with(relname::text, %(stem)s)
    and relname !~ '__dbt_(backup|tmp)' and relkind in ('r', 'p', 'm', 'v')
"""
_TRANSIENT = re.compile(r"__dbt_(backup|tmp)\d*$")
_LONGEST_NAME = 63
_LEAST_PATIENCE = 5.0
_MOST_ORIGINALS = 10_000


class Dependents:
    def __init__(self, server: Server, setting: Setting) -> None:
        self._server = server
        self._database = setting.target.database
        self._patience = max(setting.lock_timeout, _LEAST_PATIENCE)
        self._path = setting.cache_file("restored")
        self._originals: dict[str, str] = cache.load(self._path)
        self._lock = threading.Lock()

    def token_of(self, query: str) -> str:
        """PostgreSQL prints some queries differently once it has read its own output, so a view
        that we restored answers with the digest that it had before."""
        return self._originals.get(digest(query), digest(query))

    def save(self, subjects: Collection[Subject]) -> list[SavedView]:
        if not subjects:
            return []
        kinds, _, schemas, names = map(list, zip(*subjects, strict=True))
        try:
            rows = self._server.catalog(_DEPENDENTS, kinds=kinds, schemas=schemas, names=names)
        except psycopg2.Error as error:
            raise _unsaved(error) from None
        deadline = time.monotonic() + self._patience
        views = {}
        for view in self._server.in_batches(
            [oid for (oid,) in rows], self._read, deadline
        ).values():
            if isinstance(view, psycopg2.Error):
                raise _unsaved(view)
            views[view.subject] = view
        graph = {subject: sorted(views[subject].depends_on) for subject in sorted(views)}
        try:
            order = list(TopologicalSorter(graph).static_order())
        except CycleError:  # `create or replace` can tie such a knot; nothing can read it
            order = list(graph)
        return [views[subject] for subject in order if subject in views]

    def restore(self, view: SavedView) -> bool:
        deadline = time.monotonic() + self._patience
        while True:
            try:
                return self._create(view)
            except psycopg2.Error as error:
                # Whoever beat us to it shows on the next try; a pooled connection may be stale.
                passing = (*BLOCKED, errors.UniqueViolation, errors.AdminShutdown)
                lost = type(error) is psycopg2.OperationalError
                if not (lost or isinstance(error, passing)) or time.monotonic() > deadline:
                    raise OpsError(
                        f"could not restore the view {view.subject}: {first_line(error)}",
                        "rebuilding its parent dropped it; build it, or have its owner recreate it",
                    ) from None

    def _create(self, view: SavedView) -> bool:
        name = quoted(view.subject.schema, view.subject.name)
        with self._server.transaction() as cursor:
            cursor.execute("select pg_advisory_xact_lock(hashtextextended(%s, 0))", [name])
            cursor.execute(
                "select from pg_class c join pg_namespace n on n.oid = relnamespace"
                " where nspname = %s and relname = %s",
                [view.subject.schema, view.subject.name],
            )
            if cursor.rowcount:
                return False
            try:
                cursor.execute(view.statements[0])
            except errors.DuplicateTable:  # dbt built it just now
                return False
            for statement in view.statements[1:]:
                cursor.execute(statement)
            cursor.execute(
                "set local search_path = pg_catalog; select pg_get_viewdef(%s::regclass)", [name]
            )
            self._remember(cursor.fetchone()[0], view.definition)
        return True

    def _remember(self, query: str, original: str | None) -> None:
        with self._lock:
            if original and original != self.token_of(query):
                known = cache.load(self._path) | self._originals | {digest(query): original}
                self._originals = dict(list(known.items())[-_MOST_ORIGINALS:])
                cache.save(self._path, self._originals)

    def _read(self, oids: Sequence[int]) -> dict[int, SavedView]:
        views = {}
        for row in self._server.catalog(VIEW_DDL, oids=list(oids)):
            oid, schema, name, materialized, head, query, tail, uses, extras = row
            if query is None or _TRANSIENT.search(name):
                continue
            parents = set()
            for kind, parent_schema, parent in uses:
                # In the middle of dbt's swap, a view follows its parent to the backup's name.
                if kind == "relation" and _TRANSIENT.search(parent):
                    lasting = self._lasting_name(parent_schema, parent)
                    query = _renamed(query, parent, lasting)
                    parent = lasting
                parents.add(Subject(kind, self._database, parent_schema, parent))
            views[oid] = SavedView(
                Subject("relation", self._database, schema, name),
                frozenset(parents),
                (f"{head} as {query.rstrip().removesuffix(';')}{tail}", *extras),
                materialized,
                self.token_of(query),
            )
        return views

    def _lasting_name(self, schema: str, transient: str) -> str:
        stem = _TRANSIENT.sub("", transient)
        if len(transient.encode()) < _LONGEST_NAME:
            return stem
        names = [name for (name,) in self._server.catalog(_SHORTENED, schema=schema, stem=stem)]
        return names[0] if len(names) == 1 else stem


def _renamed(query: str, old: str, new: str) -> str:
    query = query.replace(quoted(old), quoted(new))
    # Quoted, since a name such as `order` needed no quotes only because of its suffix.
    return re.sub(rf'(?<![\w"]){re.escape(old)}(?![\w"])', lambda _: quoted(new), query)


def _unsaved(error: psycopg2.Error) -> OpsError:
    if isinstance(error, BLOCKED):
        return BusyError("another session keeps a lock on the views that a rebuild would drop")
    return OpsError(f"could not read the views that a rebuild would drop: {first_line(error)}")
