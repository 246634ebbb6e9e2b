workers 2
threads 4, 4
preload_app!
