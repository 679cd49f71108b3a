ampscope_module(ampscope_analyzers
  SOURCES
    # One process at a time.
    classifier.cpp
    collectives.cpp
    collector.cpp
    gpu_efficiency.cpp
    gpu_work.cpp
    lanes.cpp
    outcomes.cpp
    steps.cpp
    timeline.cpp
    # The whole run.
    alignment.cpp
    amp.cpp
    amp_findings.cpp
    amp_update_findings.cpp
    bandwidth.cpp
    hotspots.cpp
    matching.cpp
    merged_rows.cpp
    origins.cpp
    pipeline.cpp
    ranks.cpp
    report.cpp
    run.cpp
    step_statistics.cpp
    # Diagnosis.
    exposure.cpp
    hang.cpp
    idle_findings.cpp
    overlap_findings.cpp
    straggler.cpp
    # Prediction.
    prediction/advice.cpp
    prediction/assumptions.cpp
    prediction/bucketing.cpp
    prediction/forecast.cpp
    prediction/link_model.cpp
    prediction/predictor.cpp
    prediction/simulation.cpp
    prediction/workload.cpp
    # Several runs, and gates.
    checks.cpp
    comparison.cpp
    ratio.cpp
    # Arithmetic.
    intervals.cpp
    units.cpp
  USES ampscope_records
  PRIVATE fmt::fmt PkgConfig::re2)
