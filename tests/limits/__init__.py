"""Input within and past each limit, at a real server with little memory."""
