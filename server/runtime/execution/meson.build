engine_sources += files(
  'batcher.c',
  'executor.c',
  'frontier.c',
  'pace.c',
  'partial.c',
  'pipeline.c',
  'proofs.c',
  'stage.c',
  'trace.c',
  'turns.c',
)
