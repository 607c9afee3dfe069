import pytest

from outrider.engines.wire.errors import SetupError
from outrider.router.config.file import read_config

MODELS = '[models.small]\npath = "owner/small"\n[models.large]\npath = "owner/large"\n'
ROUTE = MODELS + '[routes.auto]\nmodels = ["small", "large"]\n'


@pytest.fixture
def read(tmp_path):
    def read_text(text, encoding="utf-8"):
        (tmp_path / "outrider.toml").write_bytes(text.encode(encoding))
        return read_config(tmp_path / "outrider.toml")

    return read_text


def test_paths_are_relative_to_the_file(read, tmp_path):
    (tmp_path / "owner/small").mkdir(parents=True)
    config = read(ROUTE + 'policy = "mine.py"')
    assert config.models["small"].engine.path == str(tmp_path / "owner/small")
    assert config.models["large"].engine.path == "owner/large"
    assert config.routes["auto"].policy == str(tmp_path / "mine.py")


def test_the_environment_fills_in_text_and_numbers(read, monkeypatch):
    monkeypatch.setenv("NUMBER", "9001")
    server = read(MODELS + '[server]\nport = "${NUMBER}"\nadmin_key = "$${a}-${NUMBER}" # ${UNSET}').server
    assert (server.port, server.admin_key) == (9001, "${a}-9001")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(read, encoding):
    theirs, ours = read(ROUTE.replace("\n", "\r\n"), encoding), read(ROUTE)
    assert (theirs.models, theirs.routes, theirs.version) == (ours.models, ours.routes, ours.version)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "there are no models"),
        ("[models", "is not valid TOML"),
        ("[model.small]", "unknown key model. Did you mean 'models'?"),
        ("models = 3", "models must be a table"),
        ("[models.small]", "models.small needs one of path"),
        ('[models."a b"]', "needs a name of ASCII"),
        ('[models.small]\npath = "./nowhere"', "models.small.path: there is no folder"),
        (MODELS + 'darft = "a/b"', "unknown key models.large.darft. Did you mean 'draft'?"),
        (MODELS + 'weights = "int3"', "models.large.weights cannot be 'int3'. Write one of \""),
        (MODELS + "threads = 0", "models.large.threads cannot be 0. Write a whole number at least 1"),
        (MODELS + 'kv_memory = "lots"', "models.large.kv_memory is 'lots'; write a size"),
        (MODELS + 'draft = "${UNSET}"', "models.large.draft reads the environment variable UNSET"),
        (ROUTE.replace('"small", ', ""), "routes.auto.models cannot be ['large']. Write a list of 2 or more"),
        (ROUTE.replace('"large"]', '"lage"]'), "routes.auto.models names 'lage', which is no model. Did you"),
        (MODELS + 'url = "http://a"', "models.large needs one of path"),
        (MODELS + 'api_key = "k"', "models.large.api_key does not apply to a model with a path"),
        (MODELS + 'fallback = ["smal"]', "models.large.fallback names 'smal', which is no model"),
        (MODELS + "timeout = { stal = 1 }", "unknown key models.large.timeout.stal. Did you mean 'stall'?"),
        (MODELS + "price = { input = -1 }", "models.large.price.input cannot be -1"),
        (MODELS + '[server]\npassthrough = "small"', "server.passthrough names a local model"),
        (MODELS + '[server]\nhost = "http://localhost"', "server.host is 'http://localhost'"),
        ('[models.qwen2.5]\npath = "a/b"', 'needs quotes: [models."qwen2.5"]'),
        ('[models.a]\npath = "~nobody-at-all/m"', "there is no folder"),
        ('[models.a]\nurl = "api.openai.com"', "models.a.url is not an HTTP address"),
        ('[models.a]\nurl = "http://a/v1/chat/completions"', "write the base URL"),
        ('[models.a]\nurl = "http://a"\nca_file = "none.pem"', "models.a.ca_file: cannot read"),
        ('[models.a]\nurl = "http://a"\nfeatures = ["tool"]', "models.a.features cannot be"),
        (MODELS + '[tenants.a]\nkeys = ["sha256:12"]', "tenants.a.keys has a hash that is not 64 hex digits"),
        (MODELS + '[tenants.a]\nkeys = ["k"]\n[tenants.b]\nkeys = ["k"]', "has a key of tenants.a"),
        (MODELS + '[server]\nadmin_key = "k"\n[tenants.a]\nkeys = ["k"]', "has the admin key"),
        (MODELS + '[tenants.a]\nkeys = ["k"]\nregions = ["in"]', "tenants.a.regions leaves it no model"),
        (MODELS + '[tenants.a]\nkeys = ["k"]\nbudget = { amount = 1, per = "week" }', "budget.per cannot be"),
        (MODELS + '[tenants.a]\nkeys = ["k"]\nover_budget = "smal"', "Did you mean 'small'?"),
        (ROUTE.replace("auto", "small"), "routes.small has the same name as models.small"),
        (ROUTE + 'policy = "dificulty"', "Did you mean 'difficulty'?"),
    ],
)
def test_a_mistake_names_the_key_and_what_to_write(read, text, message):
    with pytest.raises(SetupError) as caught:
        read(text)
    assert message in str(caught.value)
