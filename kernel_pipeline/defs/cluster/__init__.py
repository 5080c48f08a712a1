"""Steps on other hosts, through Celery. Imported only where cluster.yaml enables it."""
