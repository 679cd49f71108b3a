ampscope_module(analyzers_cross_rank
  SOURCES alignment.cpp attempts.cpp checkpoints.cpp clocks.cpp collector.cpp groups.cpp launches.cpp logged_steps.cpp match_facts.cpp
          log_order.cpp matching.cpp messages.cpp older_logs.cpp
          ranks.cpp steady_steps.cpp
  USES analyzers_process
  PRIVATE fmt::fmt)
