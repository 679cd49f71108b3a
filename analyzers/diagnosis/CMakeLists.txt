ampscope_module(analyzers_diagnosis
  SOURCES analyze.cpp benchmark_findings.cpp compute_findings.cpp dumped_waits.cpp failures.cpp hang.cpp idle_findings.cpp learning_findings.cpp
          consequences.cpp correctness_findings.cpp logged_findings.cpp recompile_findings.cpp
          memory_findings.cpp mismatch.cpp overflow_findings.cpp overlap_findings.cpp pipeline_findings.cpp report.cpp
          stall_findings.cpp straggler.cpp unexplained.cpp update_findings.cpp waits.cpp gains.cpp
          link_findings.cpp machine_findings.cpp setup_findings.cpp sources.cpp
  USES analyzers_correctness analyzers_machine analyzers_memory analyzers_network analyzers_replay)
