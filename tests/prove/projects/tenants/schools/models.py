from django_tenants.models import TenantMixin


class School(TenantMixin):
    auto_create_schema = False
