BUCKET = "reap"


def bucket_uri(env, path):
    """With the credentials and the endpoint inside it, for a client that has no variables."""
    keys = f"{env['AWS_ACCESS_KEY_ID']}:{env['AWS_SECRET_ACCESS_KEY']}"
    endpoint = env["AWS_ENDPOINT_URL"].removeprefix("http://")
    options = f"endpoint_override={endpoint}&scheme=http&region=us-east-1"
    return f"s3://{keys}@{BUCKET}/{path}?{options}"
