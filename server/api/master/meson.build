api_sources += files(
  'callables.c',
  'handles.c',
  'master.c',
  'runs.c',
  'sessions.c',
  'step.c',
)
