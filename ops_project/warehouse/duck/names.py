"""How DuckDB spells names."""

from ops_project.planning.facts import Subject


def folded(subject: Subject) -> Subject:
    return Subject(subject.kind, *map(str.lower, subject[1:]))
