"""Real clients that point at a loopback address, with credentials that are good for nothing."""

import functools

KEY = "dummy-credential-0123"
HI = [{"role": "user", "content": "hi"}]
SONNET = "global.anthropic.claude-sonnet-4-5-20250929-v1:0"
AWS = {"aws_access_key_id": "AKIADUMMYDUMMYDUMMY0", "aws_secret_access_key": "dummy-secret-0123"}


@functools.cache
def openai_at(url, kind="OpenAI"):
    import openai

    return getattr(openai, kind)(base_url=f"{url}/v1", api_key=KEY, max_retries=0)


@functools.cache
def anthropic_at(url):
    import anthropic

    return anthropic.Anthropic(base_url=url, api_key=KEY, max_retries=0)


@functools.cache
def anthropic_bedrock_at(url):
    import anthropic

    keys = {"aws_access_key": AWS["aws_access_key_id"], "aws_secret_key": AWS["aws_secret_access_key"]}
    return anthropic.AnthropicBedrock(base_url=url, aws_region="us-east-1", max_retries=0, **keys)


@functools.cache
def google_at(url):
    from google import genai

    return genai.Client(api_key=KEY, http_options={"base_url": url})


@functools.cache
def vertex_at(url):
    from google import genai
    from google.oauth2.credentials import Credentials

    where = {"project": "p", "location": "us-central1", "http_options": {"base_url": url}}
    return genai.Client(vertexai=True, credentials=Credentials(KEY), **where)


@functools.cache
def bedrock_at(url):
    import boto3
    from botocore.config import Config

    once = Config(retries={"total_max_attempts": 1})
    return boto3.client("bedrock-runtime", "us-east-1", endpoint_url=url, config=once, **AWS)


@functools.cache
def cohere_at(url, kind="ClientV2"):
    import cohere

    return getattr(cohere, kind)(api_key=KEY, base_url=url)


@functools.cache
def ollama_at(url):
    import ollama

    return ollama.Client(url)


def litellm_bedrock(url, route, create="completion", **more):
    import litellm

    where = {"aws_bedrock_runtime_endpoint": url, "aws_region_name": "us-east-1"}
    return getattr(litellm, create)(f"bedrock/{route}/{SONNET}", HI, **where, **AWS, **more)
