# The fuzz preset instruments the whole build.
if(AMPSCOPE_SANITIZE MATCHES "fuzzer-no-link")
  add_executable(fuzz_readers fuzz/fuzz_readers.cpp)
  target_link_libraries(fuzz_readers PRIVATE
    ampscope_import ampscope_reports ampscope_spool ampscope_sqlite ampscope_store fmt::fmt)
  target_link_options(fuzz_readers PRIVATE -fsanitize=fuzzer)
endif()
