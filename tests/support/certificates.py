"""Makes certificate authorities and certificates with openssl."""

from harness import GPUAGENT, run

NEW_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]


def make_authority(folder, name):
    names = ["-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem"]
    run(["openssl", "req", "-x509", *NEW_KEY, "-days", 2, *names], folder)


def issue(folder, name, authority, names, days=2):
    (folder / "extensions").write_text(f"subjectAltName={names}\n")
    subject = ["-subj", "/CN=unused", "-keyout", f"{name}.key"]
    request = run(["openssl", "req", *NEW_KEY, *subject], folder).stdout
    signer = ["-CA", f"{authority}.pem", "-CAkey", f"{authority}.key", "-set_serial", 1]
    terms = ["-days", days, "-extfile", "extensions", "-out", f"{name}.pem"]
    run(["openssl", "x509", "-req", *signer, *terms], folder, stdin=request)


def send_to(serving, directory, env):
    directory.mkdir(exist_ok=True)
    command = [GPUAGENT, "--collector", serving.address, "echo", "ran"]
    done = run(command, directory, env | {"CLUSTERTRACE_TOKEN": serving.token})
    assert done.stdout == "ran\n"
    return done.stderr
