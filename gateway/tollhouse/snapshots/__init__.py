"""Undoing a call's writes.

The `service` brackets a call with two `scan`s of each root, under that root's `locks`. What differs is kept in the
root's `history`, whose contents are `objects` of a private git store. `undo` checks it against the present, and has it
`restore`d. No git program runs, so nothing in a root (hooks, filters, ignore files) has a say.
"""
