"""Waiting for a person. An approval is stored, keyed by the exact call, and outlives any request.

    pending -> approved -> used        pending -> rejected        pending or approved -> expired or void

`ledger` has these transitions, `queue` shows approvals to people, and `waiting` holds calls until one is given.
"""
