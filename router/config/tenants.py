"""Reads the [tenants] tables, and checks what they say about the models."""

import re
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from outrider.engines.wire.errors import SetupError, suggest
from outrider.router.config.schema import ModelConfig, TenantConfig
from outrider.router.config.tables import check_names, read_table
from outrider.router.tenants.keys import HASHED, hash_key


def read_tenants(
    tables: list[tuple[str, object]],
    models: Mapping[str, ModelConfig],
    find_policy: Callable[[str, str], str],
) -> dict[str, TenantConfig]:
    tenants, owners = {}, dict[str, str]()
    for name, table in tables:
        where = f"tenants.{name}"
        if name.startswith("("):
            raise SetupError(f"{where} begins with a bracket, as only the ledger's own lines do. Rename it.")
        tenant = read_table(table, TenantConfig, where)
        _check_models(tenant, where, models)
        hashes = [_hashed(key.strip(), where) for key in tenant.keys]
        for key in hashes:
            if owners.setdefault(key, name) != name:
                raise SetupError(
                    f"{where}.keys has a key of tenants.{owners[key]}. Make another with `outrider key`."
                )
        tenants[name] = replace(
            tenant, keys=hashes, policy=tenant.policy and find_policy(tenant.policy, where)
        )
    return tenants


def _hashed(key: str, where: str) -> str:
    if key and not key.lower().startswith(HASHED):
        return hash_key(key)
    if not re.fullmatch(r"[0-9a-f]{64}", key.lower().removeprefix(HASHED)):
        raise SetupError(f"{where}.keys has a hash that is not 64 hex digits. Make one with `outrider key`.")
    return key.lower()


def _check_models(tenant: TenantConfig, where: str, models: Mapping[str, ModelConfig]) -> None:
    check_names(tenant.models or [], f"{where}.models", models)
    check_names(list(tenant.fallback), f"{where}.fallback", models)
    for model, chain in tenant.fallback.items():
        check_names(chain, f"{where}.fallback.{model}", models)
    if not any(tenant.allows(name, model) for name, model in models.items()):
        raise SetupError(f"{where}.regions leaves it no model. Give a model that it may use such a region.")
    if (cheaper := tenant.over_budget) == "reject":
        return
    if cheaper not in models:
        raise SetupError(f"{where}.over_budget is {cheaper!r}. {suggest(cheaper, ['reject', *models])}")
    if not tenant.budget:
        raise SetupError(f"{where}.over_budget needs a budget. Add one, or remove the key.")
    if not tenant.allows(cheaper, models[cheaper]):
        raise SetupError(f"{where}.over_budget names {cheaper!r}, which is outside its models or regions.")
