ampscope_test(spool_test SOURCES cupti_clock_test.cpp detail_schedule_test.cpp nccl_nvtx_test.cpp spool_test.cpp
              ${PROJECT_SOURCE_DIR}/tracer/capture/library/cupti_clock.cpp
              ${PROJECT_SOURCE_DIR}/tracer/capture/library/detail_schedule.cpp USES ampscope_capture_headers)
ampscope_test(pending_records_test SOURCES pending_records_test.cpp sample_log_test.cpp USES ampscope_cli)
