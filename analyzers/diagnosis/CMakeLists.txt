ampscope_module(analyzers_diagnosis
  SOURCES hang.cpp idle_findings.cpp overflow_findings.cpp overlap_findings.cpp pipeline_findings.cpp
          report.cpp standings.cpp straggler.cpp update_findings.cpp waits.cpp
  USES analyzers_replay)
