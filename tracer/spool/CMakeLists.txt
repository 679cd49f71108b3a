ampscope_module(ampscope_spool
  SOURCES chunks.cpp cursor.cpp directory.cpp follower.cpp gpu_reader.cpp last_words.cpp machine_files.cpp nvtx_reader.cpp process.cpp
          reader.cpp recent_records.cpp segments.cpp version1.cpp
  USES ampscope_records
  PRIVATE PkgConfig::isal PkgConfig::re2)
