"""How DuckDB spells names and definitions."""

from ops_project.planning.facts import Subject


def folded(subject: Subject) -> Subject:
    return Subject(subject.kind, *(part.lower() for part in subject[1:]))


def query_of(create_view: str) -> str:
    """What follows the first AS outside quotes."""
    inside = False
    for index, character in enumerate(create_view):
        inside ^= character == '"'
        if not inside and create_view.startswith(" AS ", index):
            return create_view[index + 4 :]
    return create_view
