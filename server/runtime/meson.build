engine_sources += files(
  'handle.c',
  'lease.c',
  'models.c',
  'registry.c',
  'replica.c',
  'run.c',
  'served.c',
  'session.c',
  'steward.c',
)

subdir('durable')
subdir('execution')
subdir('principals')
