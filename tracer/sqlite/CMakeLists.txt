ampscope_module(ampscope_sqlite SOURCES sqlite.cpp PRIVATE ampscope_records SQLite::SQLite3 fmt::fmt)
