"""Each tenant has its own run ids, so none can see, probe or take another's.

The journal keeps a tenant's run as `TENANT/ID`, a name that nobody can choose, because an id has no slash. The home's
own tenant keeps plain ids, so its runs have the same names with a server and without.
"""

from planray.contracts.errors import PlanrayError
from planray.runtime.journal.journal import Journal


def public(stored: str) -> str:
    """The id by which its tenant knows a run."""
    return stored.rpartition("/")[2]


class RunIds:
    """Maps the id that a tenant uses to the name under which the journal stores the run."""

    def __init__(self, journal: Journal, own_tenant: str) -> None:
        self._journal = journal
        self._own_tenant = own_tenant

    async def find(self, tenant: str, id: str) -> str | None:
        """The journal's name for the tenant's run `id`. One that was started without a server has a plain id."""
        for stored in () if "/" in id else (f"{tenant}/{id}", id):
            if await self._tenant_of(stored) == tenant:
                return stored
        return None

    async def existing(self, tenant: str, id: str) -> str:
        if stored := await self.find(tenant, id):
            return stored
        raise PlanrayError("unknown_run", f"there is no run {id!r:.210}")

    async def new(self, tenant: str, id: str) -> str:
        """Where a run that `find` did not find is to be stored."""
        plain = tenant == self._own_tenant and await self._tenant_of(id) in (None, tenant)
        return id if plain else f"{tenant}/{id}"

    async def _tenant_of(self, stored: str) -> str | None:
        return (await self._journal.index.head(stored)).tenant if await self._journal.index.has(stored) else None
