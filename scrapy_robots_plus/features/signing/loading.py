"""Makes the signer that the settings ask for."""

from ...settings import PREFIX, Config, SettingError
from . import SigningError, Signs, require_extra


def new_signer(config: Config) -> Signs | None:
    if not (config.signing_key or config.signature_agent):
        return None
    if not config.signing_key:
        raise SettingError(
            f"{PREFIX}SIGNATURE_AGENT needs {PREFIX}SIGNING_KEY too, the path of your key."
        )
    try:
        require_extra()
        from .keys import read_private_key
        from .signer import Signer

        key = read_private_key(config.signing_key)
    except SigningError as error:
        raise SettingError(f"{PREFIX}SIGNING_KEY: {error}.") from None
    return Signer(key, config.signature_agent or "", config.signature_form)
