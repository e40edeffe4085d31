from faust_ext.adapters.asyncio.waiters import body_waited_for as body_waited_for
