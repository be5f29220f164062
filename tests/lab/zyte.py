from zyte_api import zyte_api_retrying

AT_ONCE = zyte_api_retrying.copy(wait=lambda state: 0)
