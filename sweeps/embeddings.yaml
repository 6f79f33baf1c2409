# SimCLR against VICReg and DINOv2, alone and with the model's embedding (Tables 11 and 12; Figure 5).
extends: cifar100.yaml
base:
  method: er_ace
grid:
  selector: [random, probcover, maxherding]
  embeddings: [[model], [simclr], [vicreg], [dinov2], [model, simclr], [model, vicreg], [model, dinov2]]
