"""The blocking client. All its files but `native.py` are generated from those of the async one."""
