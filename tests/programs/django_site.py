"""A Django site with a plain view and an async one. It never opens, flushes or closes its memory."""

import os
import socket
import sys

from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.cache import cache
from django.core.servers.basehttp import ThreadedWSGIServer, WSGIRequestHandler
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path

from tieredmem import TieredMemory

mem = TieredMemory(os.environ["STORE"], flush_interval=3600)


@mem.cached
def greeting():
    return "hello"


@mem.cached
async def audience():
    return "world"


def plain_view(request, number):
    with mem.sync.lock("total"):
        mem.sync.set("total", mem.sync.get("total", 0) + 1)
    visit = mem.sync.incr("visits")
    mem.sync.log("seen").append(number)
    return HttpResponse(f"{greeting()} world {visit}")


async def async_view(request, number):
    async with mem.lock("total"):
        await mem.set("total", await mem.get("total", 0) + 1)
    visit = await mem.incr("visits")
    await mem.log("seen").append(number)
    return HttpResponse(f"{greeting()} {await audience()} {visit}")


def last_words(request):
    mem.sync.set("last words", "goodbye")
    return HttpResponse()


def plain_cache_view(request, number):
    cache.set("written", number)
    return HttpResponse(str(cache.get("read")))


async def async_cache_view(request, number):
    await cache.aset("written", number)
    return HttpResponse(str(await cache.aget("read")))


urlpatterns = [
    path("cache/plain/<int:number>", plain_cache_view),
    path("cache/async/<int:number>", async_cache_view),
    path("plain/<int:number>", plain_view),
    path("async/<int:number>", async_view),
    path("last", last_words),
]
CACHE = {
    "BACKEND": "tieredmem.integrations.django.TieredCache",
    "LOCATION": os.environ["STORE"],
    "OPTIONS": {"flush_interval": 3600},
}
settings.configure(
    CACHES={"default": CACHE},
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["127.0.0.1"],
    SECRET_KEY="test",
    LOGGING_CONFIG=None,
)
wsgi, asgi = get_wsgi_application(), get_asgi_application()

if __name__ == "__main__":  # the server of `runserver`, on an inherited socket
    server = ThreadedWSGIServer(("127.0.0.1", 0), WSGIRequestHandler, bind_and_activate=False)
    server.socket.close()
    server.socket = socket.socket(fileno=int(sys.argv[1]))
    server.server_name, server.server_port = server.socket.getsockname()
    server.setup_environ()
    server.set_app(wsgi)
    server.serve_forever()
