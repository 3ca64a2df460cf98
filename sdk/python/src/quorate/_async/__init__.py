"""The async client. `sdk/generate.py` writes the blocking one from these files, all but `native.py`."""
