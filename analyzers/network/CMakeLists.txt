ampscope_module(analyzers_network
  SOURCES group_comparison.cpp link_survey.cpp nccl_setup.cpp network.cpp
  USES analyzers_measure)
