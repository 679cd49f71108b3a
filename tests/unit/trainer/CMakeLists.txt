if(TARGET trainer_setup)
  ampscope_test(trainer_setup_test SOURCES loss_watch_test.cpp setup_test.cpp workload_test.cpp
    USES trainer_setup)
  set_property(SOURCE loss_watch_test.cpp PROPERTY COMPILE_DEFINITIONS
    SPIKE_VECTORS="${PROJECT_SOURCE_DIR}/tests/spike_vectors.tsv")
endif()
