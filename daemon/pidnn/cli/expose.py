"""`pidnn expose`: listening beyond loopback, with encryption and a login."""

from ipaddress import ip_address
from typing import Annotated

import typer

from pidnn.cli.access import audit, enter_state_dir, print_login
from pidnn.cli.options import ConfigOption, StateDirOption
from pidnn.errors import UsageError

app = typer.Typer()

FIRST_USER = "engineer"
EVERY_ADDRESS = "0.0.0.0"


@app.command()
def expose(
    host: Annotated[
        str | None, typer.Option(help="The address to listen on; at first, every one.")
    ] = None,
    name: Annotated[
        list[str] | None,
        typer.Option(help="A name or address that clients use, for the certificate. It repeats."),
    ] = None,
    renew: Annotated[bool, typer.Option("--renew", help="Make a new key and certificate.")] = False,
    off: Annotated[bool, typer.Option("--off", help="Go back to loopback.")] = False,
    config: ConfigOption = None,
    state_dir: StateDirOption = None,
) -> None:
    """Open the web page and OPC UA to the network, encrypted and behind a login.

    It makes a certificate and a first login unless they are there, so it can be run at each start.
    """
    try:
        address = None if host is None else ip_address(host)
    except ValueError:
        raise UsageError("--host takes an address of this machine; names go in --name") from None
    if off and (host or name or renew):
        raise UsageError("--off takes no other option")
    folder = enter_state_dir(config, state_dir)

    from pidnn.gateway.access.certificate import own_identity
    from pidnn.gateway.access.users import (
        Password,
        User,
        editing_users,
        fingerprint,
        random_password,
    )

    own = [str(address)] if address and not address.is_unspecified else []
    identity = own_identity(folder, [*own, *(name or [])], renew)
    password = None
    with editing_users(folder) as users:
        before, old_certificate = users.exposed_on, users.own_certificate
        users.own_certificate = new_certificate = fingerprint(identity.der)
        users.exposed_on = after = None if off else str(address or before or EVERY_ADDRESS)
        if not off and not users.users:
            password = random_password()
            users.add(FIRST_USER, User(role="engineer", password=Password.of(password)))
    text = "The servers listen on loopback, where anybody may read."
    if after:
        text = f"The servers listen on {after}, with encryption and a login."
    if after != before:
        audit(folder, "expose", text, before, after)
    else:
        print(text)
    if old_certificate not in (None, new_certificate):
        audit(folder, "expose", "The certificate is new.", old_certificate, new_certificate)
    if after:
        print(f"Clients must trust {identity.path.with_name('certificate.pem')}")
        print(f"  SHA-256   {new_certificate}")
    if password:
        audit(folder, "user", f"Added {FIRST_USER} as engineer.", None, "engineer, password")
        print_login(FIRST_USER, password)
