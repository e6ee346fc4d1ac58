engine_sources += files(
  'graph.c',
  'prune.c',
  'schedule.c',
  'signatures.c',
)
