api_sources += files(
  'describe.c',
  'handles.c',
  'leases.c',
  'native.c',
  'partial.c',
  'pipeline.c',
  'run.c',
  'sessions.c',
  'status.c',
  'transfers.c',
  'trays.c',
)
