"""Makes a gateway under test keep its store in the PostgreSQL database TEST_DATABASE."""

import functools
import os

from tollhouse.store.database import Store

Store.__init__ = functools.partialmethod(Store.__init__, url=os.environ["TEST_DATABASE"])
