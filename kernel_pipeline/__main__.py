from kernel_pipeline.cli.main import main

main()
