"""The record of what happened: one hash chain per writer, written in the transaction of the thing it records."""
