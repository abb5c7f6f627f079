"""Half an hour of `planray serve` on Ray, with faults and one hostile tenant, beside a tenant that only works."""
