"""A close look at one variable, for the model."""

from ipy_agent.kernel.shell import Shell
from ipy_agent.kernel.variables.describing.lookup import look_up
from ipy_agent.kernel.variables.facts import fact_of
from ipy_agent.kernel.variables.namespace import user_variables


def describe(name: str, shell: Shell, *, values: bool) -> str:
    value, _ = look_up(name, user_variables(shell), values=values)
    fact = fact_of(value, 100)
    return "\n".join([f"{name}: {fact.summary()}", *(f"  {column}: {dtype}" for column, dtype in fact.schema or ())])
