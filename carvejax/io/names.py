"""Normalization of names and labels, and lookup of columns by name or role."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence

from carvejax.errors import InputError, Parameter, format_name_list


def normalize_unicode(text: str) -> str:
    return unicodedata.normalize("NFC", text).strip()


def normalize_name(name: object) -> str:
    """Return `name` in lower case, without a leading "#", and with "_" between words."""
    return re.sub(r"[\s_.\-]+", "_", normalize_unicode(str(name)).lstrip("#").casefold())


def find_name(names: Sequence[object], requested_name: object, source: str, kind: str = "column") -> int:
    """Return the index of `requested_name` in `names`, matched exactly or else after `normalize_name`."""
    column = requested_name if kind == "column" else None
    for normalize in (lambda name: normalize_unicode(str(name)), normalize_name):
        normalized_name = normalize(requested_name)
        matches = [index for index, name in enumerate(names) if normalize(name) == normalized_name]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise InputError(
                f"{source}: {len(matches)} {kind}s are named {requested_name!r}; rename all but one",
                column=column,
            )
    similar_names = difflib.get_close_matches(str(requested_name), [str(name) for name in names], n=1)
    hint = f"did you mean {similar_names[0]!r}?" if similar_names else f"it has {format_name_list(names)}"
    raise InputError(f"{source}: there is no {kind} {requested_name!r}; {hint}", column=column)


def assign_roles(
    names: Sequence[object],
    aliases: Mapping[str, Sequence[str]],
    columns: Mapping[str, str],
    source: str,
    parameter: str = "columns",
    ordered_roles: Collection[str] = (),
) -> dict[str, int]:
    """Return each role's column index: the column named in `columns`, or its only unassigned alias.

    Several aliases of one role raise `InputError`, unless the first is the role's own name or the role is
    in `ordered_roles`, whose aliases are in order of preference. `parameter` is the name of `columns` in
    errors.
    """
    for role in columns:
        if role not in aliases:
            raise InputError(
                Parameter(parameter), f": {role!r} is not a column role; the roles are {', '.join(aliases)}"
            )
    roles = {role: find_name(names, name, source) for role, name in columns.items()}
    unassigned_names = {
        normalize_name(name): name for index, name in enumerate(names) if index not in roles.values()
    }
    for role, role_aliases in aliases.items():
        matches = [
            name for name in dict.fromkeys(map(normalize_name, role_aliases)) if name in unassigned_names
        ]
        if role in roles or not matches:
            continue
        if len(matches) > 1 and matches[0] != role and role not in ordered_roles:
            candidates = [unassigned_names[name] for name in matches]
            raise InputError(
                f"{source}: each of the columns {format_name_list(candidates)} could have the role {role!r}; "
                "choose one with ",
                Parameter(parameter, {role: "COLUMN"}),
                column=candidates[0],
            )
        roles[role] = find_name(names, matches[0], source)
        del unassigned_names[matches[0]]
    return roles
