"""Creates three fake resources, fails at the fourth, and undoes the run as a user confirms each step."""

from sayso import Client, NotDone, Refused, Worker, gate, run

RUN = "provision-staging"
worker = Worker()


@gate
def create_resource(name: str) -> dict:
    if name == "load-balancer":
        raise NotDone("The quota for load balancers is used up.")
    print("CLOUD: created", name)
    return {"id": f"{name}-1"}


@worker.tool
def delete_resource(proposal: str, arguments: dict, result: dict) -> None:
    print("CLOUD: deleted", result["id"])


def provision() -> None:
    try:
        with run(RUN):
            for name in ("network", "database", "server", "load-balancer"):
                create_resource(name)
    except Refused as refused:
        client = Client()
        for compensation in client.rollback_run(RUN, comment=str(refused))["results"]:  # Empty if already undone.
            print("Confirm the rollback at", compensation["url"])
        while client.proposals(run=RUN, action="create_resource", state="succeeded")["results"]:
            if not all(outcome.done for outcome in worker.drain(wait=50) if outcome.proposal["compensates"]):
                raise SystemExit("The rollback stopped part-way.") from None
        print("Rolled back.")


if __name__ == "__main__":
    provision()
