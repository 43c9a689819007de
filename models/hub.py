"""Asks the model hub whether it has a file, and says in plain words why a model could not be fetched."""

from urllib.parse import urlsplit

CONNECT_SECONDS = 3


def ask_for(repository: str, file: str) -> None:
    """Raise unless the hub has a file. It is one request, where a download would try for half a minute."""
    import httpx2
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url

    timeout = httpx2.Timeout(constants.HF_HUB_ETAG_TIMEOUT, connect=CONNECT_SECONDS)
    get_hf_file_metadata(hf_hub_url(repository, file), timeout=timeout)  # type: ignore[arg-type]


def explained(error: BaseException, name: str, mend: str) -> str:
    """Return one sentence on a failure to fetch a model. `mend` says what to do about a wrong name."""
    import httpx2
    from huggingface_hub import constants, errors

    host = urlsplit(constants.ENDPOINT).netloc.rpartition("@")[2]
    without_it = "set cache_dir to a folder that `voice-server models fetch` has filled on another machine"
    match error:
        case errors.GatedRepoError():
            return f"The model {name} is gated: accept its terms at {host} and set HF_TOKEN, or {mend}."
        case errors.OfflineModeIsEnabled():
            return f"The model {name} is not here yet: unset HF_HUB_OFFLINE, or {without_it}."
        case httpx2.TransportError() | errors.LocalEntryNotFoundError():
            return f"Cannot reach {host} to fetch the model {name}: connect to it once, or {without_it}."
        case errors.HFValidationError():
            return f"There is no model at {name}: {mend}."
        case errors.HfHubHTTPError() if error.response.status_code in (401, 403, 404):
            return f"There is no model {name} on this machine or at {host}: {mend}."
        case errors.HfHubHTTPError():
            status = error.response.status_code
            return f"{host} answered {status} for the model {name}: try again later, or {without_it}."
        case FileNotFoundError(filename=str(file)):
            return f"The model {name} lacks {file}: {mend}."
        case OSError(strerror=str(cause)):
            return f"The model {name} could not be stored ({cause.lower()}): check cache_dir."
    return f"The model {name} cannot be used ({' '.join(str(error).split()).rstrip('.')}): {mend}."
