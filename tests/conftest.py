import os

# Otherwise each of the hundreds of processes that the tests start would compile the project again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
