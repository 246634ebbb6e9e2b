import environ

DATABASES = {"default": environ.Env().db()}
DATABASES["default"]["ATOMIC_REQUESTS"] = True
