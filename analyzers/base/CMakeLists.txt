ampscope_module(analyzers_base
  SOURCES intervals.cpp packed_intervals.cpp quantiles.cpp
  USES ampscope_records)
