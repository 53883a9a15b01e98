"""Carries bytes between clients and the app, on non-blocking sockets and one epoll.

The event loop's own transports are not used: they read megabytes from one socket in a turn, and queue
every write. Here the relay decides how much to read, and so how long a turn takes and how much waits.
"""
