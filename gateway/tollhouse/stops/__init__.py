"""The stop switch. `switch` changes it in the store, and `enforcer` makes a running gateway obey."""
