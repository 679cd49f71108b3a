if(TARGET trainer_setup)
  ampscope_test(trainer_setup_test SOURCES setup_test.cpp workload_test.cpp USES trainer_setup)
endif()
