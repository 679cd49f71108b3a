ampscope_test(records_test SOURCES credentials_test.cpp rank_list_test.cpp records_test.cpp
              USES ampscope_records ampscope_annotations)
