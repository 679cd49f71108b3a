ampscope_module(ampscope_store
  SOURCES database_reader.cpp database_writer.cpp digest.cpp schema.cpp
  USES ampscope_records
  PRIVATE ampscope_sqlite fmt::fmt PkgConfig::isal)
