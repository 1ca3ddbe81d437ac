"""How far inside each limit the plan must stay."""
