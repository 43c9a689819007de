"""Django's administration site as it ships, with its own users and groups, in a process of its own."""

import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

SECRETS = {"username": "operator", "password": "kelp-forest-88"}
USERS = [("mhale", "Mara", "Hale"), ("jokoro", "Jude", "Okoro"), ("ssato", "Sumi", "Sato")]
GROUPS = ["Editors", "Interns", "Support"]
urlpatterns: list[Any] = []


@contextmanager
def serving_admin() -> Iterator[tuple[str, Path]]:
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-m", __name__, str(database := Path(folder, "site.db"))]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as child:
            try:
                assert child.stdout
                yield child.stdout.readline().strip(), database
            finally:
                child.kill()


def state_of(database: Path) -> set[tuple[str, ...]]:
    with closing(sqlite3.connect(database)) as connection:
        users = connection.execute("SELECT username, first_name, last_name, email FROM auth_user")
        return {*users, *connection.execute("SELECT name FROM auth_group")}


def main(database: str) -> None:
    import django
    from django.conf import settings

    apps = [f"django.contrib.{name}" for name in ("admin", "auth", "contenttypes", "sessions", "messages")]
    processors = [f"django.contrib.{name}.context_processors.{name}" for name in ("auth", "messages")]
    processors.append("django.template.context_processors.request")
    settings.configure(
        DEBUG=True,
        SECRET_KEY="for a benchmark on loopback",
        ROOT_URLCONF="__main__",
        STATIC_URL="/static/",
        INSTALLED_APPS=[*apps, "django.contrib.staticfiles"],
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": database}},
        MIDDLEWARE=[
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.middleware.csrf.CsrfViewMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
            "django.contrib.messages.middleware.MessageMiddleware",
        ],
        TEMPLATES=[
            {
                "BACKEND": "django.template.backends.django.DjangoTemplates",
                "APP_DIRS": True,
                "OPTIONS": {"context_processors": processors},
            }
        ],
    )
    django.setup()
    from django.contrib import admin
    from django.contrib.auth.models import Group, User
    from django.contrib.staticfiles.handlers import StaticFilesHandler
    from django.core.management import call_command
    from django.core.servers.basehttp import run
    from django.core.wsgi import get_wsgi_application
    from django.urls import path

    urlpatterns.append(path("admin/", admin.site.urls))
    call_command("migrate", verbosity=0)
    User.objects.create_superuser(SECRETS["username"], "", SECRETS["password"])
    for name, first, last in USERS:
        User.objects.create(
            username=name, first_name=first, last_name=last, email=f"{first.lower()}@example.org"
        )
    Group.objects.bulk_create(Group(name=name) for name in GROUPS)

    def announce(port: int) -> None:
        print(f"http://127.0.0.1:{port}/admin/", flush=True)

    run("127.0.0.1", 0, StaticFilesHandler(get_wsgi_application()), threading=True, on_bind=announce)


if __name__ == "__main__":
    main(sys.argv[1])
