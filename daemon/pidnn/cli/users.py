"""`pidnn user`: who may log in to the web page and the OPC UA server."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pidnn.cli.access import audit, enter_state_dir, print_login
from pidnn.cli.options import ConfigOption, StateDirOption
from pidnn.errors import UsageError
from pidnn.interface.local import needs_posix

if TYPE_CHECKING:
    from pidnn.gateway.access.users import User

app = typer.Typer(help="Manage who may log in. A running daemon follows.", no_args_is_help=True)


class RoleName(StrEnum):
    VIEWER = "viewer"
    OPERATOR = "operator"
    ENGINEER = "engineer"


Name = Annotated[str, typer.Argument(help="The user's name.")]
CertificateOption = Annotated[
    Path | None, typer.Option(help="Trust this OPC UA client's certificate, in PEM or DER.")
]
GenerateOption = Annotated[bool, typer.Option("--generate", help="Make a password, and print it.")]


def _new_password(generate: bool) -> str:
    from pidnn.gateway.access.users import LONGEST_PASSWORD, random_password

    if generate:
        return random_password()
    if sys.stdin.isatty():
        return str(typer.prompt("Password", hide_input=True, confirmation_prompt=True))
    try:
        return sys.stdin.readline(LONGEST_PASSWORD + 2).rstrip("\r\n")
    except UnicodeError:
        raise UsageError("the password is not UTF-8 text") from None


def _proofs(password: str | None, certificate: Path | None) -> dict[str, Any]:
    from pidnn.gateway.access.certificate import read_certificate
    from pidnn.gateway.access.users import Password, fingerprint

    proofs: dict[str, Any] = {} if password is None else {"password": Password.of(password)}
    if certificate is not None:
        proofs["certificate"] = fingerprint(read_certificate(certificate))
    return proofs


def _in_words(user: "User") -> str:
    certificate = user.certificate and f"certificate {user.certificate[:16]}"
    return ", ".join(filter(None, [user.role, "password" if user.password else None, certificate]))


@app.command()
def add(
    name: Name,
    role: Annotated[RoleName, typer.Option(case_sensitive=False)] = RoleName.VIEWER,
    certificate: CertificateOption = None,
    generate: GenerateOption = False,
    config: ConfigOption = None,
    state_dir: StateDirOption = None,
) -> None:
    """Add a user. The password is asked for, or read from standard input."""
    needs_posix()
    from pidnn.gateway.access.users import User, editing_users

    password = _new_password(generate) if generate or certificate is None else None
    user = User.model_validate({"role": role.value} | _proofs(password, certificate))
    folder = enter_state_dir(config, state_dir)
    with editing_users(folder) as users:
        users.add(name, user)
    audit(folder, "user", f"Added {name} as {role}, in {folder}.", None, _in_words(user))
    if generate and password:
        print_login(name, password)


@app.command()
def change(
    name: Name,
    role: Annotated[RoleName | None, typer.Option(case_sensitive=False)] = None,
    password: Annotated[bool, typer.Option("--password", help="Ask for a new one.")] = False,
    certificate: CertificateOption = None,
    generate: GenerateOption = False,
    config: ConfigOption = None,
    state_dir: StateDirOption = None,
) -> None:
    """Give a user another role, password or certificate. The last two end the user's logins."""
    needs_posix()
    from pidnn.gateway.access.users import editing_users

    text = _new_password(generate) if password or generate else None
    changes = ({"role": role.value} if role else {}) | _proofs(text, certificate)
    if not changes:
        raise UsageError("give --role, --password, --generate or --certificate")
    folder = enter_state_dir(config, state_dir)
    with editing_users(folder) as users:
        before = users.named(name)
        users.put(name, after := before.model_copy(update=changes))
    what = f"Changed the {' and '.join(changes)} of {name}."
    audit(folder, "user", what, _in_words(before), _in_words(after))
    if generate and text:
        print_login(name, text)


@app.command()
def remove(name: Name, config: ConfigOption = None, state_dir: StateDirOption = None) -> None:
    """Remove a user, and end the user's logins."""
    folder = enter_state_dir(config, state_dir)
    from pidnn.gateway.access.users import editing_users

    with editing_users(folder) as users:
        before = users.named(name)
        del users.users[name]
    audit(folder, "user", f"Removed {name}.", _in_words(before), None)


@app.command("list")
def list_(config: ConfigOption = None, state_dir: StateDirOption = None) -> None:
    """Show each user's role and proof."""
    folder = enter_state_dir(config, state_dir)
    from pidnn.gateway.access.users import read_users

    users = read_users(folder).users
    for name, user in sorted(users.items()):
        print(f"{name:{max(map(len, users))}}  {_in_words(user)}")
    if not users:
        print(f"{folder} has no users. Add one with: pidnn user add NAME --role operator")
